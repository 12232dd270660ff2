#!/usr/bin/env bash
# A researcher with a fine-tuned ResNet and folders of images: which predictions to distrust?
set -euo pipefail

# Stand-ins for your files: scikit-learn's digits as pictures, and a ResNet-18 trained on them briefly.
python - <<'PYTHON'
from pathlib import Path

import torch
import torchvision
from PIL import Image
from sklearn.datasets import load_digits

digits = load_digits()
images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target % 2)
for number in range(1300, len(labels)):
    folder = Path("scans", ["even", "odd"][labels[number]])
    folder.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray((images[number, 0] * 255).byte().numpy())
    picture.save(folder / f"patient{number // 5}_{number}.png")
torch.manual_seed(0)
model = torchvision.models.resnet18(num_classes=2)
optimizer = torch.optim.Adam(model.parameters(), 3e-4)
for rows in torch.randint(1300, (60, 32)):
    optimizer.zero_grad()
    logits = model(images[rows].expand(-1, 3, -1, -1))
    torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
    optimizer.step()
torch.save(model.state_dict(), "resnet.pt")
PYTHON

# Give the --resize, --mean and --std that the model was trained with. --unseen says that it
# was trained on none of these scans.
rayx rashomon --model torchvision:resnet18 --weights resnet.pt --data scans --split-by 'patient\d+' \
  --unseen --budget 20 --out runs/scans
rayx analyze runs/scans --report scans.html
rayx predict runs/scans --data scans --out flagged.csv
