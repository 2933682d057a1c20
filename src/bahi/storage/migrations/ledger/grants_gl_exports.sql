GRANT SELECT, INSERT ON gl_exports TO serving_role;
