import json
import shlex

from PIL import Image, ImageDraw, ImageFont

from opsmith.cli.demo import MODEL


def test_reads_the_bundled_digit(command):
    assert "This is a 3" in command("demo").stdout
    report = json.loads(command("demo --json").stdout)
    assert report["digit"] == 3
    assert report["probability"] > 0.9


def test_model_reads_most_printed_digits_though_trained_on_handwriting(command):
    font, right = ImageFont.load_default(110), 0
    for digit in range(10):
        picture = Image.new("RGB", (100, 100), "ivory")
        ImageDraw.Draw(picture).text((50, 50), str(digit), "navy", font, anchor="mm", stroke_width=2)
        picture.save("digit.jpg")
        report = json.loads(command(f"run {shlex.quote(str(MODEL))} -i digit.jpg --top 1 --json").stdout)
        right += report["outputs"]["probabilities"]["top"][0][0]["index"] == digit
    assert right >= 8  # The data set's 6 and 9 have much smaller loops than a typeface's.
