# First make the token that every node shares:
#   kubectl create secret generic recem-ray --from-literal=token="$(ray get-auth-token --generate)"
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: recem
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the head runs the driver, and no trials
    template:
      spec:
        containers:
          - name: ray-head
            image: recem:0.1.0
            env: &environment
              - name: RAY_AUTH_MODE
                value: token
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: recem-ray, key: token}
              - name: RECEM_CACHE
                value: /data/cache
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: data, mountPath: /data}
        volumes: &volumes
          - name: data
            persistentVolumeClaim: {claimName: recem-data}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: recem:0.1.0
              env: *environment
              resources:
                requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts: *mounts # workers need it only for fine-tuning
          volumes: *volumes
