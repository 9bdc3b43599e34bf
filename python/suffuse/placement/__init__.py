"""Where the user wants things: the mesh, layouts, stages, and the other options of compiling."""
