import numpy as np
import pytest


@pytest.fixture
def tiny(tmp_path):
    """The settings of a run that takes a few steps on three well-separated blobs."""
    rng = np.random.default_rng(0)
    y = np.arange(144) % 3
    x = (4 * np.eye(4)[y] + rng.normal(size=(144, 4))).astype(np.float32)
    np.savez(tmp_path / "blobs.npz", x=x[:96], y=y[:96], x_test=x[96:], y_test=y[96:])
    return {
        "data.source": str(tmp_path / "blobs.npz"),
        "model.name": "mlp(widths=(8,))",
        "epochs": 2,
        "batch_size": 16,
        "optimizer.learning_rate": 0.1,
    }


@pytest.fixture
def fake_training(monkeypatch):
    """Replaces training with `outcome(settings) -> summary`, and lists the settings trained."""
    from jaxnoise import train as run
    from jaxnoise.training.folder import RunFolder

    def install(outcome=lambda settings: {"test_accuracy": 0.5}):
        trained = []

        def train(settings, workdir, **options):
            trained.append(settings)
            RunFolder(workdir).write_json("summary.json", outcome(settings))

        monkeypatch.setattr(run, "train", train)
        monkeypatch.setattr(run, "check", lambda *args, **kwargs: None)
        monkeypatch.setattr("jaxnoise.reports.sweep_page", lambda *args, **kwargs: "")
        monkeypatch.setattr("jaxnoise.sweeps.results.manuscript_figure", lambda *args: None)
        return trained

    return install
