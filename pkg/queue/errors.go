package queue

import (
	"errors"
	"time"
)

// Later asks for another run after a pause. It is not a failure.
type Later time.Duration //nolint:errname // It is a request, and travels as an error.

func (l Later) Error() string { return "to be looked at again in " + time.Duration(l).String() }

type stuckError struct{ error }

func (e stuckError) Unwrap() error { return e.error }

// Stuck marks a failure that trying again soon will not cure. Something has to change first, and that
// change queues the key by itself; retries are only a safety net.
func Stuck(err error) error {
	if err == nil {
		return nil
	}
	return stuckError{err}
}

// IsStuck is whether every part of the failure is marked by Stuck.
func IsStuck(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err := err.(type) { //nolint:errorlint // The chain is walked here, one link at a time.
		case stuckError:
			return true
		case interface{ Unwrap() []error }:
			for _, part := range err.Unwrap() {
				if !IsStuck(part) {
					return false
				}
			}
			return true
		}
	}
	return false
}
