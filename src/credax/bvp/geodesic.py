Geodesic = geodesic = None
