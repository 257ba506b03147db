retrograde_add_folders(support kernels tensor trace autograd ops engine load recorder analysis layout views app benchmarks)
