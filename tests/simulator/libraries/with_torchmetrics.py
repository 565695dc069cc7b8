import torch
import torchmetrics as tm
from outcome import DEVICE, forget, report

classes = {"task": "multiclass", "num_classes": 3}
of_classes = [kind(**classes) for kind in (tm.Accuracy, tm.F1Score, tm.AUROC, tm.CalibrationError, tm.ConfusionMatrix)]
of_numbers = [tm.MeanSquaredError(), tm.PearsonCorrCoef(), tm.SpearmanCorrCoef(), tm.R2Score()]
of_images = [tm.image.StructuralSimilarityIndexMeasure(), tm.image.PeakSignalNoiseRatio(1.0)]
forget(of_classes[-1])
samples = [
    (of_classes, torch.randn(16, 3).softmax(1), torch.arange(16) % 3),
    (of_numbers, torch.randn(16), torch.randn(16)),
    (of_images, torch.rand(2, 1, 16, 16), torch.rand(2, 1, 16, 16)),
]
results = []
for metrics, predicted, expected in samples:
    collection = tm.MetricCollection(metrics).to(DEVICE)
    for _ in range(2):
        collection(predicted.to(DEVICE), expected.to(DEVICE))
    results += collection.compute().values()
report(results, [result.sum() for result in results])
