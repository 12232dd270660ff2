# rayx with CUDA torch, for KubeRay and the cloud launchers. From the project's folder:
#   docker build -f clusters/Dockerfile -t REGISTRY/rayx .
FROM python:3.12-slim

# KubeRay's probes use wget. Ray's launcher sets workers up by ssh and rsync, from the head.
# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml setup.py README.md LICENSE /src/
COPY rayx /src/rayx
COPY searchers /src/searchers
COPY trainables /src/trainables
RUN pip install --no-cache-dir "/src[catboost,lightgbm,mlflow,text,timm,xgboost]" \
    "ray==2.61.0" boto3 google-api-python-client \
    && rm -rf /src

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# The launcher mounts its files under HOME.
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# The launcher does not pass --gpus, so the image has to ask for them.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
