package drift

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// makeNonZero changes a value, and every part of it, as far as they are of the simple kinds.
func makeNonZero(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		makeNonZero(v.Index(0))
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			makeNonZero(v.Field(i))
		}
	}
}

// If itemsOf ignores a field that asks for something in the cloud, each edit of that field counts as drift.
func TestAnEditOfEachFieldOfTheDesiredStateChangesAnItem(t *testing.T) {
	// These say how to decide or what is known, or take effect only through other fields or through the backends.
	noItem := []string{
		"Owner", "Deleting", "Named", "TypeByDefault", "PublicByDefault", "Adopt", "PolicySet", "RetireAfter",
		"CustomCheck", "Selector", "Local", "Frozen", "Keeps", "PausedBy", "Annotations", "SharedSettings", "Records",
	}
	before := model.Desired{Instances: make([]model.Instance, 1)}
	for field := range reflect.TypeFor[model.Desired]().Fields() {
		if slices.Contains(noItem, field.Name) {
			continue
		}
		after := before
		makeNonZero(reflect.ValueOf(&after).Elem().FieldByName(field.Name))
		assert.NotEmpty(t, changedItems(before, after), "itemsOf ignores Desired.%s", field.Name)
	}
}
