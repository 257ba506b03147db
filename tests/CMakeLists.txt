retrograde_add_folders(support tensor program trace ops engine load recorder analysis layout views app benchmarks fuzz)
