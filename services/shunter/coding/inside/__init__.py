"""Programs that run inside a sandbox or a Pod. They import nothing of Shunter's."""
