"""Who is told what, and the outbox that gets it there."""
