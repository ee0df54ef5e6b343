package cluster

import (
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"hash/maphash"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	// asStored treats JSON as the API server does. Fields that it passes through unparsed can hold anything.
	asStored = jsonv2.JoinOptions(
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsonv2.FormatNilMapAsNull(true), jsonv2.FormatNilSliceAsNull(true))
	// canonical spells equal values alike, whoever encoded them.
	canonical = jsonv2.JoinOptions(asStored, jsonv2.Deterministic(true), jsontext.ReorderRawObjects(true), jsontext.CanonicalizeRawFloats(true))

	digestSeed = maphash.MakeSeed()
)

// encoded is an object of which only the metadata has been decoded. Passing over JSON takes a tenth of
// the time of making maps of it, and a cache would only encode those again.
type encoded struct {
	metav1.PartialObjectMetadata
	Status jsontext.Value `json:"status"`
	// Content is an object of the remaining fields, or empty.
	Content jsontext.Value `json:",embed"`
}

func encode(object map[string]any) *encoded {
	text, _ := jsonv2.Marshal(object, asStored) // It was decoded from JSON.
	result := &encoded{}
	_ = jsonv2.Unmarshal(text, result, asStored) // Only forged metadata fails, and what is left of it will do.
	return result
}

func (e *encoded) digest() uint64 {
	var hash maphash.Hash
	hash.SetSeed(digestSeed)
	written := struct {
		Labels, Annotations map[string]string
		Finalizers          []string
		Owners              []metav1.OwnerReference
		Content             jsontext.Value
	}{e.Labels, e.Annotations, e.Finalizers, e.OwnerReferences, e.Content}
	_ = jsonv2.MarshalWrite(&hash, &written, canonical) // It was decoded from JSON.
	return hash.Sum64()
}

// Digest hashes what users write of an object. It holds within one process.
func Digest(object map[string]any) uint64 { return encode(object).digest() }
