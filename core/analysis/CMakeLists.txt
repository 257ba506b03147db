retrograde_add_folders(findings warnings compare fixes shrink partition)
