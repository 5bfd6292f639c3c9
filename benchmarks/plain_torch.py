"""The reference network in plain PyTorch: nn.LSTM, a DataLoader and a loop."""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Network(nn.Module):
    def __init__(self, feature_count, dropout):
        super().__init__()
        self.first_lstm = nn.LSTM(feature_count, 64, batch_first=True)
        self.second_lstm = nn.LSTM(64, 32, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Sequential(
            nn.Linear(32 + feature_count, 64),
            nn.ReLU(),
            nn.Linear(64, 32),
            nn.ReLU(),
            nn.Linear(32, 1),
        )

    def forward(self, windows):
        hidden = self.dropout(self.first_lstm(windows)[0])
        hidden = self.dropout(self.second_lstm(hidden)[0][:, -1])
        return self.head(torch.cat([hidden, windows[:, -1]], dim=1))[:, 0]


def train_network(windows, labels, validation, version, epochs, seed, on_epoch=lambda: None):
    """Train the network, and return a function from windows to probabilities."""
    torch.manual_seed(seed)
    model = Network(windows.shape[2], version.dropout)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10000, eta_min=2e-9)
    dataset = TensorDataset(torch.from_numpy(windows), torch.from_numpy(labels))
    loader = DataLoader(dataset, batch_size=64, shuffle=True)
    log_loss = nn.BCEWithLogitsLoss()

    @torch.no_grad()
    def compute_logits(windows):
        model.eval()
        return torch.cat([model(batch) for batch in torch.from_numpy(windows).split(64)])

    best_loss = float("inf")
    best_state = None
    for _ in range(epochs):
        model.train()
        for batch, targets in loader:
            loss = log_loss(model(batch), targets)
            if version.l2:
                loss = loss + version.l2 * sum(model.head[i].weight.square().sum() for i in (0, 2))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if version.cosine:
                schedule.step()
        loss = log_loss(compute_logits(validation[0]), torch.from_numpy(validation[1])).item()
        if loss < best_loss:
            best_loss = loss
            best_state = copy.deepcopy(model.state_dict())
        on_epoch()
    model.load_state_dict(best_state)
    return lambda windows: torch.sigmoid(compute_logits(windows)).numpy()
