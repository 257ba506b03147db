"""For bench_kernels: exports a model into a folder, and prints PyTorch's best CPU time for a forward and backward."""

import sys
import time

import torch


class ResNet(torch.nn.Module):
    def __init__(self):
        from torchvision.models import resnet18

        super().__init__()
        self.model = resnet18()

    def forward(self, x):
        return torch.nn.functional.cross_entropy(self.model(x), torch.arange(len(x)))


class Gpt(torch.nn.Module):
    def __init__(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=256, n_head=4, use_cache=False))

    def forward(self, x):
        return torch.nn.functional.cross_entropy(self.model(x).logits.flatten(0, 1), x.flatten())


def seconds(model, x):
    model.zero_grad()
    start = time.process_time()
    model(x).backward()
    return time.process_time() - start


def main(name, folder, repeats, size):
    torch.set_num_threads(1)
    if name == "ResNet-18":
        model, x = ResNet(), torch.randn(8, 3, int(size), int(size))
    else:
        model, x = Gpt(), torch.randint(50257, (2, int(size)))
    torch.export.save(torch.export.export(model, (x,)), f"{folder}/model.pt2")
    print(min(seconds(model, x) for _ in range(int(repeats))))


if __name__ == "__main__":
    main(*sys.argv[1:])
