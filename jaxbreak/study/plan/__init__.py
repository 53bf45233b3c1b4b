"""What a study measures next: generators of rounds of jobs, and their driver."""
