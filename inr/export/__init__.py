"""Fields as files: the .inrz container with its quantiser and entropy coder, and safetensors."""
