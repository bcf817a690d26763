"""llama.cpp as a peer, in a venv of its own.

llama_peer.py convert FOLDER FILE     writes a SmolLM2 as GGUF at Q8_0
llama_peer.py serve FILE COMMAND...   runs COMMAND with the server's --base-url
"""

import json
import os
import subprocess
import sys
from pathlib import Path

SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "vocab_size": "vocab_size",
}


def convert(source, target):
    import gguf

    folder, draft = Path(source), f"{target}.draft"
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(draft, "llama")
    for theirs, ours in SETTINGS.items():
        getattr(writer, f"add_{theirs}")(config[ours])
    writer.add_rope_dimension_count(head_size(config))
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    Path(draft).rename(target)


def head_size(config):
    return config["hidden_size"] // config["num_attention_heads"]


def add_tokenizer(writer, folder):
    import gguf

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def add_weights(writer, folder, config):
    import gguf
    import numpy as np
    from safetensors import deserialize

    kinds = gguf.GGMLQuantizationType
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in deserialize((folder / "model.safetensors").read_bytes()):
        values = gguf.dequantize(np.frombuffer(stored["data"], np.uint8), kinds.BF16)
        values = values.reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, and the original its two halves.
            rows = np.arange(len(values)).reshape(-1, 2, head_size(config) // 2)
            values = values[rows.transpose(0, 2, 1).ravel()]
        kind = kinds.Q8_0 if values.ndim == 2 else kinds.F32
        their_name = f"{names.get_name(name.removesuffix('.weight'))}.weight"
        writer.add_tensor(their_name, gguf.quantize(values, kind), raw_dtype=kind)


def serve(model, *command):
    import xllamacpp

    settings = xllamacpp.CommonParams()
    settings.model.path = model
    threads = int(os.environ["RAYON_NUM_THREADS"])
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = threads
    server = xllamacpp.Server(settings)
    done = subprocess.run([*command, "--base-url", f"{server.listening_address}/v1"])
    os._exit(done.returncode)


if __name__ == "__main__":
    {"convert": convert, "serve": serve}[sys.argv[1]](*sys.argv[2:])
