retrograde_add_folders(findings fixes shrink partition)
