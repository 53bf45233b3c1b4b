"""Problems on meshes."""
