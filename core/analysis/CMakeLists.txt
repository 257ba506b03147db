retrograde_add_folders(findings errors warnings training ranks diagnosis compare fixes shrink partition stats inspection)
