// Package cli tests `background plan` and `background status` as a user runs them, against a real API
// server.
package cli
