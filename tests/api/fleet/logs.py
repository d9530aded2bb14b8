"""Short logs, written for these tests in vLLM's formats."""

BANNER = "INFO 05-17 08:09:19 [api_server.py:10] vLLM API server version {}\n"
LOADING = "INFO 05-17 08:09:25 [gpu_model_runner.py:20] Starting to load model org/tiny...\n"


def failing(exception="OSError: [Errno 98] Address already in use", version="0.11.0"):
    frame = '  File "/opt/venv/vllm/entrypoints/launcher.py", line 3, in serve\n    start()\n'
    return f"{BANNER.format(version)}Traceback (most recent call last):\n{frame}{exception}\n"


def ready(version="0.11.0"):
    return BANNER.format(version) + "INFO:     Application startup complete.\n"


def cut_off(version="0.11.0"):
    return BANNER.format(version) + LOADING


def in_journal(text, host):
    return "".join(f"May 17 08:09:19 {host} vllm[812]: {line}\n" for line in text.splitlines())


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
