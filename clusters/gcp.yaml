# A small head and preemptible GPU workers on Google Cloud.
# Replace the words in capitals; REGISTRY/rayx is built from the Dockerfile. Then:
#   ray up clusters/gcp.yaml          # also sends this machine's token to the nodes
#   ray dashboard clusters/gcp.yaml   # an SSH tunnel to port 8265, for `rayx submit`
#   ray down clusters/gcp.yaml        # idle workers go by themselves, but the head does not
cluster_name: rayx
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5
docker:
  image: REGISTRY/rayx
  container_name: rayx
  run_options: ["--ulimit nofile=65536:65536"]
auth:
  ssh_user: ubuntu
head_node_type: head
setup_commands: []
head_setup_commands: []
# A second `ray up` finds Ray running. `ray stop` reaches only this container's processes.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: PROJECT
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 200, sourceImage: IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVERS}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      machineType: g2-standard-4
      disks: *disk
      scheduling:
        - {preemptible: true, onHostMaintenance: TERMINATE}
