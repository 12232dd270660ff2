# A search on GPU workers that come and go. It needs KubeRay 1.5.1 or later.
# Replace REGISTRY/rayx (see the Dockerfile) and BUCKET, and create the secret rayx-storage with the
# bucket's credentials. The head has no GPU, so the model comes trained, as from
#   rayx train --model resnet20 --data cifar10 --out s3://BUCKET/runs/model
# Then: kubectl apply -f clusters/kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayx
spec:
  entrypoint: >-
    rayx rashomon --model resnet20 --weights s3://BUCKET/runs/model --data cifar10
    --islands 4 --gpus-per-evaluator 0.25 --out s3://BUCKET/runs/audit --resume-if-exists
  # If the head is lost, a new cluster continues the run from the bucket.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/rayx
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              envFrom:
                - secretRef:
                    name: rayx-storage
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: REGISTRY/rayx
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
