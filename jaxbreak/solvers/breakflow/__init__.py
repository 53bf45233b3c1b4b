"""BreakFlow: incompressible flow past random rectangles, meshed by Gmsh and solved by
PyFR.
"""
