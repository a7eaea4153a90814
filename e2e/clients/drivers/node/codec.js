// Between a scenario's JSON values and bytes. The Node client declares a schema, and leaves encoding to its user.

const avro = require('avsc');

/**
 * @typedef {object} Codec
 * @property {{schema?: import('pulsar-client').SchemaInfo}} settings
 * @property {(value: any) => Buffer} encode
 * @property {(data: Buffer) => unknown} decode
 */

/** @type {Omit<Codec, 'settings'>} */
const TEXT = { encode: (value) => Buffer.from(value), decode: (data) => data.toString() };

/**
 * @param {{type: string, definition?: any} | null} spec
 * @returns {Codec}
 */
function codecFor(spec) {
  if (spec === null) return { settings: {}, ...TEXT };
  const schema = JSON.stringify(spec.definition);
  switch (spec.type) {
    case 'STRING':
      return { settings: { schema: { schemaType: 'String' } }, ...TEXT };
    case 'JSON':
      return {
        settings: { schema: { schemaType: 'Json', schema } },
        encode: (value) => Buffer.from(JSON.stringify(value)),
        decode: (data) => JSON.parse(data.toString()),
      };
    case 'AVRO': {
      const type = avro.Type.forSchema(spec.definition);
      return {
        settings: { schema: { schemaType: 'Avro', schema } },
        encode: (value) => type.toBuffer(value),
        decode: (data) => type.fromBuffer(data),
      };
    }
    default:
      throw new Error(`no codec for ${spec.type}`);
  }
}

module.exports = { codecFor };
