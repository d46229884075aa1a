"""The one streaming pass: source → batches → group ids → moments → state."""
