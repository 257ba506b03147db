retrograde_add_folders(findings errors warnings training diagnosis compare fixes shrink partition stats inspection)
