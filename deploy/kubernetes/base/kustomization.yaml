apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - batchwell.yaml
images:
  - name: batchwell
    newName: registry.example/batchwell  # Build the Dockerfile, push the image, and name it here.
    newTag: latest
