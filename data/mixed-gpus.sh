CUDA_VISIBLE_DEVICES=2,3 vllm serve Qwen/Qwen3-32B --tensor-parallel-size 2 --max-model-len 32768
