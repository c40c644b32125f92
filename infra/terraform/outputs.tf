# Ubuntu with Docker, the AWS CLI and NVIDIA's driver. Ray's default image is too old for current GPUs.
data "aws_ssm_parameter" "machine_image" {
  name = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id"
}

locals {
  repository = aws_ecr_repository.main.repository_url
  root       = "${path.module}/../.."
  placeholders = {
    name           = var.name
    region         = var.region
    bucket         = aws_s3_bucket.main.bucket
    security_group = aws_security_group.nodes.id
    machine_image  = data.aws_ssm_parameter.machine_image.insecure_value
    image_host     = split("/", local.repository)[0]
    cpu_image      = "${local.repository}:${var.image_tag}-cpu"
    cuda_image     = "${local.repository}:${var.image_tag}-cuda"
  }
}

output "bucket" {
  value = local.placeholders.bucket
}

output "image" {
  description = "Add -cpu or -cuda."
  value       = "${local.repository}:${var.image_tag}"
}

output "launcher" {
  value = templatefile("${local.root}/cluster/aws.yaml", local.placeholders)
}

output "raycluster" {
  value = templatefile("${local.root}/cluster/kuberay.yaml", local.placeholders)
}

output "rayjob" {
  value = templatefile("${local.root}/jobs/rayjob.yaml", local.placeholders)
}

output "serve_config" {
  value = templatefile("${local.root}/serve/config.yaml", local.placeholders)
}

output "rayservice" {
  value = templatefile("${local.root}/serve/rayservice.yaml", local.placeholders)
}
