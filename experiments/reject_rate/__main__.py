import warnings

from experiments import photos
from experiments.output import publish
from experiments.reject_rate import few_images, uneven, wrong_labels
from pyroset import PyrosetWarning

if __name__ == "__main__":
    warnings.simplefilter("ignore", PyrosetWarning)
    parts = {"few images": few_images.part(), "wrong labels": wrong_labels.part(), "uneven": uneven.part()}
    sections = [
        "Figures are percent of fresh images: the mean and standard deviation over fits, where fit *i* has seed *i*.",
        *(section for own, _ in parts.values() for section in own),
        f"{photos.CREDITS} The digits are scikit-learn's (Alpaydin and Kaynak).",
    ]
    publish("reject-rate", "Does the reject rate hold?", sections, {name: x for name, (_, x) in parts.items()})
