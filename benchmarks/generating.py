"""`generate()` after `apply()`, beside a plain copy of the same model."""

import copy
import re
import time
from functools import partial

import torch
import transformers

import tunerlab as tl
from benchmarks import zoo
from benchmarks.harness import interleaved, verdict

_TOKENS = 32
_PROMPTS = "A tensor compiler is", "Here is how to make a matrix product fast on a CPU. First,"


def against_eager(options):
    transformers.logging.disable_progress_bar()
    for source in (zoo.SMALL_LLAMA, "distilbert/distilgpt2"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        plain = copy.deepcopy(model.eval())
        example, prompt = (tokenizer(text, return_tensors="pt") for text in _PROMPTS)
        session = tl.tune(model, example, seconds=options.model_seconds, seed=0, history=False)
        began = time.perf_counter()
        handle = session.apply()
        print(f"     applied in {time.perf_counter() - began:.0f} s")
        settings = {"min_new_tokens": _TOKENS, "max_new_tokens": _TOKENS, "do_sample": False}
        settings["pad_token_id"] = tokenizer.eos_token_id
        calls = {
            name: partial(module.generate, **prompt, **settings)
            for name, module in (("ours", model), ("eager", plain))
        }
        tokens, first_s = {}, {}
        for name in ("eager", "eager", "ours"):  # ours binds its kernels to each new length
            began = time.perf_counter()
            tokens[name], first_s[name] = calls[name](), time.perf_counter() - began
        print(f"     the first run: {first_s['eager'] / first_s['ours']:.2f} times eager's rate")
        is_same = torch.equal(*tokens.values())
        times = interleaved(calls, 5)
        print(
            *(
                f"     {line}"
                for line in handle.report.splitlines()
                if not line.startswith("Not tuned")
            ),
            sep="\n",
        )
        prompts = re.search(r"so far: (\d+) in kernels, (\d+) in PyTorch", handle.report)
        assert int(prompts[1]) == (_TOKENS - 1) * int(prompts[2])
        ratio, rate = times["eager"] / times["ours"], _TOKENS / times["ours"]
        value = f"{rate:.1f} tokens a second, {ratio:.2f} times eager's; the same tokens: {is_same}"
        verdict(source, value, 1.3, is_same and ratio >= 1.3)
