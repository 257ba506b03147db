# In dependency order. Nothing here links Qt.
retrograde_add_folders(kernels decompositions tensor program python trace autograd ops engine load analysis layout)
