"""Longitudes and latitudes as meters east and north of a trace's center."""

import numpy as np
from numpy.typing import NDArray

from cflenv.traces.errors import at_line
from cflenv.traces.trace import Floats

# Distances are stretched by up to 0.4% this far out, and by a millionth at 15 km.
MAX_RADIUS_M = 1e6


def project(lon_lat_deg: Floats, lines: NDArray[np.intp]) -> tuple[Floats, tuple[float, float]]:
    """Project WGS 84 points, [samples, 2], azimuthal-equidistantly about their median.

    Returns:
        The points in meters, and the latitude and longitude of the origin.
    """
    from pyproj import Proj

    lon, lat = lon_lat_deg.T
    if (invalid := (np.abs(lon) > 180) | (np.abs(lat) > 90)).any():
        bad = invalid.argmax()
        raise at_line(lines[bad], f"latitude {lat[bad]:g}, longitude {lon[bad]:g} is not on Earth")

    # Longitudes are unwrapped first, so that a trace may straddle the 180th meridian.
    lon_0 = float(_wrap(lon[0] + np.median(_wrap(lon - lon[0]))))
    lat_0 = float(np.median(lat))
    xy_m = np.column_stack(Proj(proj="aeqd", ellps="WGS84", lat_0=lat_0, lon_0=lon_0)(lon, lat))

    radius_m = np.hypot(*xy_m.T)
    if not radius_m[far := radius_m.argmax()] <= MAX_RADIUS_M:
        raise at_line(
            lines[far],
            f"latitude {lat[far]:g}, longitude {lon[far]:g} is over {MAX_RADIUS_M / 1000:,.0f} km "
            "from the trace's center; remove bad fixes or split the trace",
        )
    return xy_m, (lat_0, lon_0)


def _wrap(lon_deg: Floats) -> Floats:
    return (lon_deg + 180) % 360 - 180
