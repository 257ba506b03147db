# Panels know the document and core's queries, and never each other.
retrograde_add_folders(document graph partition compare report panels overview ranks)
