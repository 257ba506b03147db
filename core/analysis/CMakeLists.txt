retrograde_add_folders(findings warnings diagnosis compare fixes shrink partition)
