# In dependency order. Nothing here links Qt.
retrograde_add_folders(kernels tensor program trace autograd ops engine load analysis layout)
