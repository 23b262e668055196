from examples import gan


def test_the_gan_covers_every_mode():
    shares = gan.main()
    assert shares.min() > 0.15
    assert shares.sum() > 0.85
