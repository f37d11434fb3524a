from pipeline.recipes.captions.namesakes import Namesakes
from pipeline.recipes.files import File


def test_only_the_images_that_a_path_may_mean_are_looked_at():
    known = Namesakes(
        File(name, f"/d/{name}") for name in ("v1/0.jpg", "v1.b/0.jpg", "v10/0.JPG", "x/v1/0.jpg", "0.jpg")
    )

    def names(images):
        return sorted(image.name for image in images)

    assert names(known.named("0.jpg", "/d/v1")) == ["v1/0.jpg"]
    assert names(known.at(["/d/V10/0.jpg", "/d/none.jpg"])) == ["v10/0.JPG"]
    assert names(known.ending("V1/0.jpg")) == ["v1/0.jpg", "x/v1/0.jpg"]
    assert names(known.ended_by("/home/v10/0.jpg")) == ["0.jpg", "v10/0.JPG"]
    assert len(known.named("0.JPG")) == 5
