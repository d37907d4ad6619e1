const js = require('@eslint/js')
const globals = require('globals')

module.exports = [{ ...js.configs.recommended, files: ['**/*.mjs'], languageOptions: { globals: globals.node } }]
