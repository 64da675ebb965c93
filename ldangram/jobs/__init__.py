"""What the commands do. Each has a public function."""
