terraform {
  required_version = ">= 1.8"
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

provider "aws" {
  region = var.region
  default_tags {
    tags = { project = var.name }
  }
}

variable "name" {
  description = "Of the Ray cluster, and the start of every other name."
  type        = string
  default     = "pnn"
}

variable "region" {
  type    = string
  default = "us-west-2"
}

variable "admin_cidrs" {
  description = "The addresses that may reach the nodes by SSH, such as [\"203.0.113.7/32\"]."
  type        = list(string)
  validation {
    condition     = alltrue([for cidr in var.admin_cidrs : tonumber(split("/", cidr)[1]) >= 16])
    error_message = "Name your own addresses: no range may be wider than /16."
  }
}

variable "image_tag" {
  description = "The images are TAG-cpu and TAG-cuda. A tag can be pushed only once."
  type        = string
  default     = "0.1.0"
}

variable "eks_cluster" {
  description = "An EKS cluster with the Pod Identity agent, whose pods then get roles for the bucket."
  type        = string
  default     = null
}

data "aws_caller_identity" "current" {}

locals {
  account = data.aws_caller_identity.current.account_id
}
