package state

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"sort"

	"github.com/understudy/understudy/pkg/cluster"
)

// hashSize makes a false match among a hundred thousand triggers less likely than one in ten thousand.
const hashSize = 6

// Triggers is a set of triggers, as the sorted hashes of their names. It is immutable.
type Triggers []byte

func hashOf(trigger cluster.Ref) []byte {
	sum := sha256.Sum256([]byte(trigger.Kind().String() + "/" + trigger.Path()))
	return sum[:hashSize]
}

// TriggersOf makes a set.
func TriggersOf(triggers []cluster.Ref) Triggers {
	hashes := make([]byte, 0, len(triggers)*hashSize)
	for _, trigger := range triggers {
		hashes = append(hashes, hashOf(trigger)...)
	}
	return sorted(hashes)
}

func sorted(hashes []byte) Triggers {
	return slices.Concat(slices.CompactFunc(slices.SortedFunc(slices.Chunk(hashes, hashSize), bytes.Compare), bytes.Equal)...)
}

// With returns the union of two sets.
func (t Triggers) With(other Triggers) Triggers {
	switch {
	case len(other) == 0:
		return t
	case len(t) == 0:
		return other
	}
	return sorted(slices.Concat(t, other))
}

// Has is whether a trigger is in the set.
func (t Triggers) Has(trigger cluster.Ref) bool {
	if len(t) == 0 {
		return false
	}
	hash := hashOf(trigger)
	_, found := sort.Find(len(t)/hashSize, func(i int) int { return bytes.Compare(hash, t[i*hashSize:(i+1)*hashSize]) })
	return found
}
