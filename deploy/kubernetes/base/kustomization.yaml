# The keys are in a Secret that is made once, and is never in git:
#   kubectl -n shadowserve create secret generic shadowserve --from-env-file deploy/secrets.env
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shadowserve
resources: [namespace.yaml, gateway.yaml, scaling.yaml, monitor.yaml]

images:
  - {name: shadowserve, newName: registry.example.com/shadowserve, newTag: "1"}

configMapGenerator:
  - name: shadowserve
    literals:
      - SHADOWSERVE_STORE=s3://your-bucket/shadowserve
      - AWS_REGION=us-east-1
      # For a service other than AWS, add AWS_ENDPOINT_URL.
