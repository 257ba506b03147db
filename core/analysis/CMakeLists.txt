retrograde_add_folders(findings errors warnings diagnosis compare fixes shrink partition)
