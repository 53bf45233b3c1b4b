"""BreakFlow: incompressible flow past random rectangles.

Gmsh makes the meshes, and PyFR solves the flow.
"""
