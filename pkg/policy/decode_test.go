package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

func TestAMistypedSpecNamesTheFieldAndBothTypes(t *testing.T) {
	for text, message := range map[string]string{
		`{}`:                        "spec is missing",
		`{spec: []}`:                "spec: it must be of type object, and cannot be of type array",
		`{spec: {rules: none}}`:     "spec.rules: it must be of type array, and cannot be of type string",
		`{spec: {admission: "no"}}`: "spec.admission: it must be of type bool, and cannot be of type string",
	} {
		_, err := policy.DecodeSpec[api.PolicySpec](worldtest.Object(t, text))
		assert.EqualError(t, err, message)
	}
}
