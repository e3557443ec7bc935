"""Every public function, command and task, at a usual size and at ten times that."""
