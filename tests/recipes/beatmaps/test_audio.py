import librosa
import numpy as np
import pytest
import soundfile

from pipeline.recipes.beatmaps.audio import analyse
from pipeline.recipes.beatmaps.options import BeatmapOptions
from pipeline.recipes.protocol import Excluded, Failed
from tests.support.songs import sound


def assert_matches_librosa(path, **settings):
    options = BeatmapOptions(**settings)
    wave, rate = librosa.load(path, sr=options.sample_rate)
    names = {"n_fft", "hop_length", "n_mels", "fmin", "fmax"}
    power = librosa.feature.melspectrogram(y=wave, sr=rate, **options.model_dump(include=names))
    song = analyse(str(path), path.name, options)
    np.testing.assert_allclose(song.decibels, librosa.power_to_db(power, ref=np.max), atol=0.02, rtol=0)
    assert song.seconds == len(wave) / rate


@pytest.mark.parametrize(("ending", "rate"), [("wav", 22050), ("flac", 48000), ("ogg", 44100), ("mp3", 44100)])
def test_the_mel_of_each_format_matches_librosa(tmp_path, ending, rate):
    path = tmp_path / f"audio.{ending}"
    soundfile.write(path, np.stack([sound(1, 4, rate), sound(2, 4, rate) / 3], axis=1), rate)
    assert_matches_librosa(path)


@pytest.mark.parametrize(
    "settings",
    [
        {"sample_rate": 16000, "n_fft": 401, "hop_length": 160, "n_mels": 40, "fmin": 0, "fmax": 7600},
        {"n_fft": 256, "hop_length": 1000, "n_mels": 8},
    ],
)
def test_the_mel_matches_librosa_under_other_options(tmp_path, settings):
    soundfile.write(tmp_path / "audio.wav", sound(seconds=7), 22050)
    assert_matches_librosa(tmp_path / "audio.wav", **settings)


def test_the_mel_of_real_songs_matches_librosa_and_their_decoders_say_nothing(corpus, capfd):
    songs = sorted(path for path in (corpus / "beatmaps/songs").glob("*/*") if path.suffix != ".osu")
    assert len(songs) == 5
    for path in songs:
        assert_matches_librosa(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("ending", ["wav", "flac", "ogg", "mp3"])
def test_a_click_lands_on_its_frame_in_every_format(tmp_path, ending):
    wave = np.zeros(3 * 44100)
    wave[60 * 1024 : 60 * 1024 + 20] = 0.9
    soundfile.write(tmp_path / f"click.{ending}", wave, 44100)
    song = analyse(str(tmp_path / f"click.{ending}"), "click", BeatmapOptions())
    assert song.decibels.sum(axis=0).argmax() == 60


def test_padding_after_a_real_mp3_loses_none_of_it(corpus, tmp_path):
    (song,) = (corpus / "beatmaps/songs").glob("727723*/audio.mp3")
    (tmp_path / "padded.mp3").write_bytes(song.read_bytes() + bytes(2000))
    padded, whole = (analyse(str(path), "audio", BeatmapOptions()) for path in (tmp_path / "padded.mp3", song))
    assert padded.seconds == pytest.approx(whole.seconds, abs=0.06)


def test_an_mp3_without_a_length_header_is_decoded_to_its_end_in_silence(tmp_path, capfd):
    wave = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 44100), np.zeros(7 * 44100)])
    soundfile.write(path := tmp_path / "audio.mp3", wave, 44100, bitrate_mode="VARIABLE")
    data = path.read_bytes()
    path.write_bytes(data[data.index(data[:2], data.index(b"Xing")) :])
    assert soundfile.info(path).duration < 4
    capfd.readouterr()
    assert analyse(str(path), "audio", BeatmapOptions()).seconds == pytest.approx(8, abs=0.06)
    assert capfd.readouterr().err == ""


def test_an_ogg_with_a_damaged_page_fails_rather_than_shift_the_rest(tmp_path):
    soundfile.write(path := tmp_path / "audio.ogg", np.random.default_rng(0).uniform(-0.5, 0.5, 6 * 44100), 44100)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(Failed, match="has a damaged part"):
        analyse(str(path), "audio", BeatmapOptions())


def test_an_mp3_may_be_cut_but_fails_where_its_decoder_gives_up(tmp_path):
    soundfile.write(path := tmp_path / "audio.mp3", np.random.default_rng(0).uniform(-0.5, 0.5, 6 * 44100), 44100)
    data = path.read_bytes()
    for tail in (b"", b"TAG" + bytes(125), bytes(4096)):
        path.write_bytes(data[: len(data) // 2] + tail)
        assert analyse(str(path), "audio.mp3", BeatmapOptions()).seconds == pytest.approx(3, abs=0.3)
    path.write_bytes(data[: len(data) // 2] + bytes(4096) + data[len(data) // 2 + 4096 :])
    with pytest.raises(Failed, match="has a damaged part"):
        analyse(str(path), "audio.mp3", BeatmapOptions())


def test_a_song_behind_a_silent_mp3_is_not_called_silent(tmp_path):
    soundfile.write(path := tmp_path / "audio.mp3", np.zeros(22050), 44100)
    path.write_bytes(b"ID3\3\0\0\0\x40\0\0" + bytes(1 << 20) + path.read_bytes())
    with pytest.raises(Excluded, match="silent audio"):
        analyse(str(path), path.name, BeatmapOptions())
    soundfile.write(song := tmp_path / "song.mp3", np.random.default_rng(0).uniform(-0.5, 0.5, 6 * 44100), 44100)
    path.write_bytes(path.read_bytes() + song.read_bytes() * 10)
    with pytest.raises(Failed, match="stops after a silent start"):
        analyse(str(path), path.name, BeatmapOptions())
