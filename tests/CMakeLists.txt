retrograde_add_folders(support tensor program python trace ops engine load recorder analysis layout views app benchmarks fuzz)
