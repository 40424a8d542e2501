import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphdsl.export import tflite

magnitudes = st.floats(1e-6, 1e25) | st.floats(-1e25, -1e-6) | st.just(0.0)
shares = st.floats(-3, 3) | st.floats(-1e-9, 1e-9)


@given(centre=magnitudes, share=shares, apart=st.floats(-100, 100))
def test_the_centre_is_taken_off_as_in_float64(centre, share, apart):
    value = np.array([[centre + centre * share + apart]])
    found = tflite.less(value, [centre]).numpy()
    np.testing.assert_allclose(found, value - centre, rtol=1e-6, atol=abs(centre) * 1e-17 + 1e-30)


@given(centre=magnitudes, share=shares)
def test_the_centre_is_put_back_as_in_float64(centre, share):
    offset = np.float32([[centre * share]])
    found = tflite.plus(offset, [centre]).numpy()
    np.testing.assert_allclose(found, offset.astype(float) + centre, rtol=1e-15, atol=abs(offset.item()) * 1e-6)


def test_a_missing_number_stays_missing():
    assert np.isnan(tflite.less(np.array([[np.nan]]), [1.7e9])).all()
